"""What the operator does to a being from outside: lay it out, start it, talk to it, back it up."""
