"""The console, tables and plots. Only this package prints, and it reads only stored results."""
