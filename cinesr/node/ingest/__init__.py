"""Takes in a received instance, and plans the tasks that it completes."""
