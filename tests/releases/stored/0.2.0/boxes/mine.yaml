# Saving "mine.yaml" again replaces these folders, if they still hold so many files: {"mine": 3}
# Ultralytics insists on train and val, so both name the same images.
train: images/mine
val: images/mine
task: detect
names:
  0: "cat"
  1: "stop sign"
  2: "007"
