"""report.html, and the explanation tables that it shows."""
