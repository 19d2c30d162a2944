"""From a table as the user has it to validated events."""
