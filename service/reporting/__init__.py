"""What people and Prometheus read: stats, history, the decision log and metrics."""
