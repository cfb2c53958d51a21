"""The tags that the SDK makes of versions such as "4.26" and "1.13"."""

from trainshed.operations import images


def test_a_short_version_of_torch_in_a_hugging_face_tag_is_the_images_own():
    image = "registry/huggingface-pytorch-training:1.13-transformers4.26-gpu-py39-cu117-ubuntu20.04"
    assert images.with_environment(image, lambda keys, _: keys) == {"framework": "huggingface==4.26"}
