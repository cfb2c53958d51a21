"""Hugging Face's images for TensorFlow, from training to an endpoint's answer."""

import json

import pytest

from support.api import ROLE, Server
from support.shed import until

pytestmark = [pytest.mark.index, pytest.mark.long, pytest.mark.timeout(1800)]

IMAGE = "1.dkr.ecr.us-east-1.amazonaws.com/huggingface-tensorflow-{}:{}-gpu-py39"
PATIENCE_S = 900  # enough for the building of the environment
PAUSES = {"Delay": 1, "MaxAttempts": PATIENCE_S}
SCRIPT = """
import datasets, tensorflow, transformers
folder = os.environ["SM_MODEL_DIR"]
Path(folder, "vocab.txt").write_text("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]\\nsplendid\\ndreadful")
tokenizer = transformers.BertTokenizerFast(f"{folder}/vocab.txt")
texts = datasets.Dataset.from_dict({"text": ["splendid", "dreadful"], "labels": [1, 0]})
batches = texts.map(lambda rows: tokenizer(rows["text"]), batched=True).to_tf_dataset(
    columns=["input_ids", "attention_mask", "labels"],
    batch_size=2,
    shuffle=False,
    collate_fn=transformers.DataCollatorWithPadding(tokenizer, return_tensors="tf"),
)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
config = transformers.BertConfig(vocab_size=16, initializer_range=0.2, id2label={0: "bad", 1: "good"}, **sizes)
model = transformers.TFBertForSequenceClassification(config)
model.compile(tensorflow.keras.optimizers.Adam(0.01))
model.fit(batches, epochs=30, verbose=0)
model.save_pretrained(folder)
tokenizer.save_pretrained(folder)
"""


def state(server):
    return server.sagemaker.describe_endpoint(EndpointName="tiny")


@pytest.mark.parametrize("versions", ["2.5.1-transformers4.12.3", "2.11.1-transformers4.26.0"])
def test_a_model_is_trained_and_then_served_as_a_pipeline(shed, versions):
    shed.use_index()
    with Server(shed) as server:
        sagemaker = server.sagemaker
        request = server.request(SCRIPT, AlgorithmSpecification={"TrainingImage": IMAGE.format("training", versions)})
        sagemaker.create_training_job(**request)
        sagemaker.get_waiter("training_job_completed_or_stopped").wait(TrainingJobName="job", WaiterConfig=PAUSES)
        container = {
            "Image": IMAGE.format("inference", versions),
            "ModelDataUrl": server.wait()["ModelArtifacts"]["S3ModelArtifacts"],
        }
        sagemaker.create_model(ModelName="tiny", ExecutionRoleArn=ROLE, PrimaryContainer=container)
        variant = {"VariantName": "AllTraffic", "ModelName": "tiny", "InitialInstanceCount": 1}
        sagemaker.create_endpoint_config(EndpointConfigName="tiny", ProductionVariants=[variant])
        sagemaker.create_endpoint(EndpointName="tiny", EndpointConfigName="tiny")
        until(lambda: state(server)["EndpointStatus"] != "Creating", "the endpoint has settled", PATIENCE_S)
        assert state(server).get("FailureReason") is None

        body = json.dumps({"inputs": ["splendid", "dreadful"]})
        runtime = server.client("sagemaker-runtime")
        answer = runtime.invoke_endpoint(EndpointName="tiny", Body=body, ContentType="application/json")
        assert [row["label"] for row in json.load(answer["Body"])] == ["good", "bad"]
