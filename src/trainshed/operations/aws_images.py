"""What the name of one of AWS's images says of its content."""

import re

from msgspec import Struct

from trainshed.core.sagemaker import ACCOUNT

_ECR = ".dkr.ecr."
_REPOSITORIES = {
    r"sagemaker-scikit-learn": "sklearn",
    r"sagemaker-xgboost": "xgboost",
    r"tensorflow-(training|inference)(-graviton|-arm64)?|sagemaker-tensorflow(-scriptmode|-serving)?": "tensorflow",
    r"pytorch-(training|trcomp-training|inference)(-graviton|-arm64)?|sagemaker-pytorch(-serving)?": "pytorch",
    r"mxnet-(training|inference)|sagemaker-mxnet(-serving)?": "mxnet",
}
_HUGGINGFACE = r"huggingface-(pytorch|tensorflow)-(?:training|trcomp-training|inference)"
_STUDIO = r"sagemaker-(base-python|data-science|distribution)(-[\w.-]+)?"
_VERSION = r"[0-9]{1,9}\.[0-9]{1,9}(?:\.[0-9]{1,9})?"
# After the dash comes the image's own edition, and not the library's.
_SKLEARN = {"0.23-1": "0.23.2", "1.0-1": "1.0.2", "1.2-1": "1.2.1", "1.4-2": "1.4.2"}
_FIRST_XGBOOST = "0.72"  # in the image `xgboost`, whose tags are `1` and `latest`
_CLOSED_ALGORITHMS = {
    "blazingtext": "BlazingText",
    "factorization-machines": "Factorization Machines",
    "forecasting-deepar": "DeepAR",
    "image-classification": "Image Classification",
    "ipinsights": "IP Insights",
    "kmeans": "K-Means",
    "knn": "k-NN",
    "lda": "LDA",
    "linear-learner": "Linear Learner",
    "ntm": "Neural Topic Model",
    "object-detection": "Object Detection",
    "object2vec": "Object2Vec",
    "pca": "PCA",
    "randomcutforest": "Random Cut Forest",
    "semantic-segmentation": "Semantic Segmentation",
    "seq2seq": "Sequence-to-Sequence",
}


class Content(Struct, frozen=True):
    """The framework in an image."""

    name: str  # of its preset
    version: str
    others: dict[str, str] = {}  # the versions of further packages that the tag names


def repository(image: str) -> str:
    """An image's name without its registry and its tag."""
    return re.split("[:@]", image.rpartition("/")[2])[0]


def tag(image: str) -> str:
    """What follows an image's repository and a colon. Empty if it has no tag."""
    return image.rpartition("/")[2].partition("@")[0].partition(":")[2]


def closed_algorithm(image: str) -> str | None:
    """The title of the built-in algorithm that an image holds, if AWS has not published its code.

    Names such as `pca` are also those of users' images, in registries and accounts of their own.
    """
    registry = image.rpartition("/")[0]
    may_be_awss = not registry or (_ECR in registry and not is_in_own_account(image))
    return _CLOSED_ALGORITHMS.get(repository(image)) if may_be_awss else None


def is_for_studio(image: str) -> bool:
    """Whether an image is one of AWS's for notebooks, which remote functions have by default."""
    return bool(re.fullmatch(_STUDIO, repository(image)))


def is_in_own_account(image: str) -> bool:
    """Whether an image is in the ECR of the account that Trainshed's server tells its clients that they have."""
    return image.startswith(f"{ACCOUNT}{_ECR}")


def content(image: str) -> Content | None:
    """The framework in one of AWS's images. None for any other image."""
    name = repository(image)
    if name == "xgboost":
        return Content("xgboost", _FIRST_XGBOOST)
    if re.fullmatch(_HUGGINGFACE, name):
        return _huggingface(image)
    found = re.match(rf"({_VERSION})(?:-[0-9]+(?![\w.]))?", tag(image))
    for pattern, preset in _REPOSITORIES.items():
        if found and re.fullmatch(pattern, name):
            return Content(preset, _SKLEARN.get(found[0], found[1]) if preset == "sklearn" else found[1])
    return None


def _huggingface(image: str) -> Content | None:
    """The content of an image whose tag begins like 2.1.0-transformers4.36.0."""
    found = re.match(rf"({_VERSION})-transformers({_VERSION})", tag(image))
    if not found:
        return None
    if "tensorflow" in repository(image):
        return Content("tensorflow", found[1], {"transformers": found[2]})
    return Content("huggingface", found[2], {"torch": found[1]})
