# Saving "data.yaml" again replaces these folders, if they still hold so many files: {"train": 4}
# Ultralytics insists on train and val, so both name the same images.
train: images/train
val: images/train
task: segment
names:
  0: "cat"
  1: "stop sign"
  2: "007"
