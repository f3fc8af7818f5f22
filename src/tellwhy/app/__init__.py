"""The command line, the HTML pages and the reader study."""
