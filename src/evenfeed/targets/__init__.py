"""What a recipe writes beside the image, and the anchors that some of it rests on."""
