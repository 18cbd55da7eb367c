"""Recording a loop's body once, and both arms of a branch, by running them on example values."""
