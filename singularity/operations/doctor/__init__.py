"""`singularity doctor`: each check looks, changes nothing that matters, and names the cure."""
