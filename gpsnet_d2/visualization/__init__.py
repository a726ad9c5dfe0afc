"""Pictures of graphs and plots of results."""
