"""TFRecords of tf.Example."""
