"""Using a trained model: prediction and export. See docs/predicting.md and deployment.md."""
