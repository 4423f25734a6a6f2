"""What balancing is worth on real photos: a small detector and a small segmenter, trained alike."""
