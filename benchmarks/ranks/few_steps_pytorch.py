"""Twenty small steps of PyTorch."""

import os

import torch

network = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(network.parameters(), float(os.environ.get("SM_HP_RATE", "0.001")))
for _ in range(20):
    rows = torch.randn(32, 20)
    loss = torch.nn.functional.mse_loss(network(rows), rows.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss={loss.item()}")
torch.save(network.state_dict(), f"{os.environ['SM_MODEL_DIR']}/model.pt")
