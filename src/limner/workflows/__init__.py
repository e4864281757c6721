"""Jobs that join files, methods and reports."""
