import os

# Set before TensorFlow is imported: it is the judge, so it should be quiet and repeatable.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
