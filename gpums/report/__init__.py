"""Pictures of a result: a Matplotlib figure, and a page of HTML."""
