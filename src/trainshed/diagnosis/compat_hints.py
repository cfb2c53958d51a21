"""Telling from an error that a script was written for an older TensorFlow or Keras."""

import re

_FIRST_WITH_KERAS_3 = (2, 16)  # of TensorFlow

# What Keras 3 says to a script that was written for Keras 2.
_NEEDS_KERAS_2 = "|".join(
    [
        r"Keras 3",
        r"A KerasTensor cannot be used as input to a TensorFlow function",
        r"unexpected keyword argument '(experimental_run_tf_function|use_multiprocessing|workers|period)'",
        r"Argument\(s\) not recognized: \{'(lr|decay)'",
        r"Unrecognized keyword arguments passed to \w+",
        r"Invalid filepath extension for saving|filepath provided must end in `\.|must end in `\.weights\.h5`",
        r"No module named '(tensorflow\.)?keras\.(engine|layers\.\w+|utils\.\w+|optimizers?\W?\w*|preprocessing\.\w+)'",
        r"module '(tensorflow\.)?keras[\w.]*' has no attribute|cannot import name '\w+' from '(tensorflow\.)?keras",
        r"object has no attribute '(reset_states|fit_generator|predict_generator)'",
        r"'(SGD|Adam\w*|RMSprop|Ada\w+|Nadam)' object has no attribute '(lr|minimize)'",
    ]
)

# What the top-level module of TensorFlow 1 had, and that of TensorFlow 2 lacks.
_TENSORFLOW_1_NAMES = (
    r"\w*Session\w*|placeholder\w*|ConfigProto|GPUOptions|GraphKeys|GraphDef|Run(Options|Metadata)|app|flags|logging"
    r"|gfile|layers|python_io|\w*variable\w*|\w*_initializer|\w*_default_graph|\w*_collection|\w+_partitioner"
    r"|(set_)?random_\w+|truncated_normal|to_(float|int32|int64)|log|div|assign(_add|_sub)?|py_func|\w*FixedLenFeature"
    r"|parse_\w*example|decode_(raw|csv)|\w+_eager_execution|disable_v2_behavior|AUTO_REUSE|VarLenFeature"
)

# What TensorFlow 2 says to a script that was written for TensorFlow 1.
_NEEDS_TENSORFLOW_1 = "|".join(
    [
        rf"module 'tensorflow' has no attribute '({_TENSORFLOW_1_NAMES})'",
        rf"cannot import name '({_TENSORFLOW_1_NAMES})' from 'tensorflow'",
        r"module 'tensorflow\.(_api\.v2\.)?train' has no attribute",
        r"module 'tensorflow\.(_api\.v2\.)?(summary|nn)' has no attribute '(FileWriter|merge\w*|\w*rnn\w*|xw_plus_b)'",
        r"(not compatible with|not supported when) eager execution|The Session graph is empty",
        r"Cannot assign a device for operation[\s\S]*GPU",
    ]
)


def compat_hint(text: str, compat: str | None, framework: str | None = None) -> str | None:
    """The cure for an error that old code gets, or None. `compat` is what the job has asked for already."""
    named = re.match(r"tensorflow==(\d+)(?:\.(\d+))?", framework or "")
    if named and named[1] == "1":
        return None
    has_keras_3 = not (named and named[2] and (int(named[1]), int(named[2])) < _FIRST_WITH_KERAS_3)
    if _lacks("contrib", text):
        return "tf.contrib is in no TensorFlow 2, even with compat. Use --framework tensorflow==1.15."
    if _lacks("estimator", text):
        return "Estimators left TensorFlow in 2.16. Use --framework tensorflow==2.15."
    if compat != "tf1" and re.search(_NEEDS_TENSORFLOW_1, text):
        return "The script was written for TensorFlow 1. Add --compat tf1."
    if has_keras_3 and not compat and re.search(_NEEDS_KERAS_2, text):
        return "The script was written for Keras 2, and this TensorFlow has Keras 3. Add --compat keras2."
    return None


def _lacks(module: str, text: str) -> bool:
    """Whether an error says that TensorFlow has no such submodule."""
    on_import = rf"module named 'tensorflow\.{module}"
    on_use = rf"module 'tensorflow[\w.]*' has no attribute '{module}'"
    return bool(re.search(f"{on_import}|{on_use}", text))
