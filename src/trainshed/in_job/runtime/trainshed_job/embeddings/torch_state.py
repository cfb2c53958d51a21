"""The tensor that stands for one of a table's whole arrays in a `state_dict()`."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map

from trainshed_job.embeddings.table import Table

# The functions of a tensor that `WholeArray` treats apart, by name. `__get__` reads a property, such as the shape.
_NEED_NO_VALUES = {"__get__", "__len__", "__hash__", "size", "dim", "numel", "element_size", "is_floating_point"}
_GIVE_ADDRESS = {"data_ptr", "storage", "untyped_storage"}
_WRITE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


class WholeArray(torch.Tensor):
    """A tensor that fetches its values from the ranks each time that it is used, copied or saved.

    Like any tensor of a `state_dict()`, it follows the model's later steps. A copy or a file holds an ordinary tensor.
    """

    sharded_table: Table
    array_name: str
    _kept_copy: tuple[Any, Any] = (None, None)  # the table's version, and the copy whose address was given out

    def __new__(cls, table: Table, name: str) -> WholeArray:
        array = torch.Tensor._make_wrapper_subclass(cls, (table.rows, table.width), dtype=torch.float32)
        array.sharded_table = table
        array.array_name = name
        return array

    def fetch(self) -> Any:
        """The values as an ordinary tensor. It is empty while the table waits for `load_tables`."""
        if self.sharded_table.whole.lacks_rows:
            return torch.empty(0)
        return torch.from_numpy(self.sharded_table.whole.read(self.array_name))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.fetch().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.fetch()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Carry out any of PyTorch's functions on this tensor, fetching its values only if they are needed."""
        name = getattr(function, "__name__", "")
        if name in _NEED_NO_VALUES and getattr(function, "__self__", None) is not torch.Tensor.data:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        if name in _GIVE_ADDRESS:
            return function(args[0]._lasting_copy())
        if name in ("detach", "__get__") and isinstance(args[0], cls):  # the only property left is `data`
            return args[0]
        is_in_place = name in _WRITE or (name.endswith("_") and not name.endswith("__"))
        if is_in_place and args and isinstance(args[0], cls):
            return args[0]._change(function, args[1:], kwargs)
        return cls.__torch_dispatch__(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(fetched, (args, kwargs or {}))
        return function(*args, **kwargs)

    def _lasting_copy(self) -> Any:
        """A copy that lives as long as this tensor, for a library such as safetensors that reads memory directly."""
        version = self.sharded_table.whole.share.version, self.sharded_table.whole.writes
        copied_version, _ = self._kept_copy
        if copied_version != version:
            self._kept_copy = version, self.fetch()
        _, copy = self._kept_copy
        return copy

    def _change(self, function: Any, args: Any, kwargs: Any) -> WholeArray:
        """Carry out an operation in place, on the table."""
        values = self.fetch()
        self.__torch_dispatch__(function, (), (values, *args), kwargs)
        self.sharded_table.whole.write(values.numpy(), self.array_name)
        return self


def fetched(value: Any) -> Any:
    """A `WholeArray` as an ordinary tensor, and any other value as it is."""
    return value.fetch() if isinstance(value, WholeArray) else value


def as_array(tensor: Any) -> Any:
    """A tensor or a `WholeArray` as a NumPy array of float32."""
    return fetched(tensor).detach().to("cpu", torch.float32).numpy()
