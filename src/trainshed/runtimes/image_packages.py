"""The packages that AWS's image for each framework holds, and which of them a script's code names.

These are the only names that Trainshed installs without being asked. They follow the Dockerfiles of
aws/deep-learning-containers, and the requirements of AWS's scikit-learn and XGBoost containers.
"""

from trainshed.runtimes.source_scan import reach_of

# The modules whose requirement is not their own name.
_REQUIREMENTS = {
    "Cython": "cython",
    "IPython": "ipython",
    "PIL": "pillow",
    "awscli": "awscli>=1.29.57",  # the first that reads AWS_ENDPOINT_URL, as for boto3 and botocore
    "boto3": "boto3>=1.28.57",
    "botocore": "botocore>=1.31.57",
    "cv2": "opencv-python-headless",
    "dask": "dask[dataframe]",
    "dateutil": "python-dateutil",
    "dgl": "dgl<2",  # later ones are built for a few versions of PyTorch only
    "official": "tf-models-official",
    "pkg_resources": "setuptools<81",
    "rouge_score": "rouge-score",
    "sagemaker": "sagemaker>=2,<3",
    "sentence_transformers": "sentence-transformers",
    "setuptools": "setuptools<81",
    "sklearn": "scikit-learn",
    "smexperiments": "sagemaker-experiments<1",
    "tensorflow_addons": "tensorflow-addons",
    "tensorflow_datasets": "tensorflow-datasets",
    "tensorflow_io": "tensorflow-io",
    "tensorflow_models": "tf-models-official",
    "tensorflow_text": "tensorflow-text",
    "yaml": "pyyaml",
}
_EVERYWHERE = """
    boto3 botocore cryptography dateutil jinja2 joblib numpy packaging pandas pkg_resources psutil pyarrow pytz
    requests retrying scipy setuptools six sklearn urllib3 werkzeug yaml
"""
_DEEP_LEARNING = f"""{_EVERYWHERE}
    Cython PIL awscli bokeh click cloudpickle cv2 dill fsspec h5py imageio matplotlib numba plotly s3fs sagemaker
    seaborn shap smclarify smdebug smexperiments tqdm
"""
_TENSORFLOW = f"""{_DEEP_LEARNING}
    keras official tensorflow_addons tensorflow_datasets tensorflow_io tensorflow_models tensorflow_text
"""
_PYTORCH = f"""{_DEEP_LEARNING}
    IPython accelerate captum dgl fastai s3torchconnector spacy torchaudio torchdata torchnet torchtext torchtnt
    torchvision
"""
_HUGGINGFACE = f"""{_PYTORCH}
    bitsandbytes diffusers evaluate librosa nltk peft rouge_score sacrebleu sentence_transformers soundfile
    tensorboard trl
"""
_MODULES = {
    "sklearn": f"{_EVERYWHERE} flask",
    "xgboost": f"{_EVERYWHERE} PIL dask flask matplotlib numba",
    "mxnet": f"{_DEEP_LEARNING} dgl gluoncv gluonnlp keras onnx",
    "tensorflow": _TENSORFLOW,
    "pytorch": _PYTORCH,
    "huggingface": _HUGGINGFACE,
}
# Words in a script that stand for packages which a library looks for only once, or without saying that it needs them.
_IMPLIED = {
    b"_parquet": ["pyarrow"],
    b"_feather": ["pyarrow"],
    b"ImageDataGenerator": ["PIL", "scipy"],
    b"load_img": ["PIL"],
    b"evaluate.load": ["scipy", "sklearn"],
    b"load_metric": ["scipy", "sklearn"],
    b"tensorboard": ["tensorboard"],
    b"rouge": ["nltk", "rouge_score"],
    b"sacrebleu": ["sacrebleu"],
}


def modules_of(framework: str) -> list[str]:
    """The top-level modules in AWS's image for a preset."""
    return _MODULES[framework].split()


def requirement_for(module: str) -> str:
    """The requirement that brings one of the images' modules."""
    return _REQUIREMENTS.get(module, module)


def imported_by(script: str, code: str, framework: str) -> list[str]:
    """The image's modules that a script imports. What is missed is supplied when it is imported."""
    reach = reach_of(script, code)
    found = {name.partition(".")[0] for name in reach.imports}
    for source in reach.sources:
        found |= {module for word, modules in _IMPLIED.items() if word in source for module in modules}
    return sorted(found.intersection(modules_of(framework)))
