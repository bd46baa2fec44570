"""From images to statistics and a threshold, and the artifact that saves them."""
