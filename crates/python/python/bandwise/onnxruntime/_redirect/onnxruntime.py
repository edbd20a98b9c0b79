"""What a new interpreter finds as `onnxruntime`, once its parent has put this folder on the path."""

from bandwise.onnxruntime import install

# This replaces the entry in `sys.modules`, and the import then gives what it finds there.
install()
