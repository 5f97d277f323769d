"""From a received instance to the tasks that it completes."""
