"""The tables, a module for each part of the being. A change here needs a migration."""
