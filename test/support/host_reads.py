"""Counts what would make the host wait for a GPU, by watching every call into PyTorch on the CPU."""

import torch

# Each of these copies from a GPU, or waits for it.
READS = {
    "cpu", "numpy", "to", "item", "tolist", "nonzero", "masked_select", "equal",
    "__array__", "__bool__", "__float__", "__int__", "__index__", "__iter__",
}  # fmt: skip


class HostReads(torch.overrides.TorchFunctionMode):
    """Lists the bytes of every read. A tensor that has come through `cpu()` is on the host, and is free.

    Indexing by a mask waits to count it, and by a list waits to copy it. `counts()` can leave a call out.
    """

    def __init__(self, counts=lambda: True):
        super().__init__()
        self.sizes, self._on_host, self._counts = [], [], counts

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, result = function.__name__, function(*args, **(kwargs or {}))
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        waits = any(
            isinstance(each, list) or getattr(each, "dtype", None) == torch.bool
            for each in (index if isinstance(index, tuple) else (index,))
        )
        if args and any(args[0] is tensor for tensor in self._on_host):
            self._on_host.append(result)
        elif (name in READS or waits) and self._counts():
            read = result if name == "__getitem__" else args[0]
            self.sizes.append(read.numel() * read.element_size())
            if name == "cpu":
                self._on_host.append(result := result.clone())
        return result
