"""What settings are made of: flags, the names of tasks and models, and schedules."""
