"""What a program calls: regions, phases, Monitor, Session and memory estimates."""
