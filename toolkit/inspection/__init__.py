"""Looking into a model: its layers, and where its time goes."""
