"""A small training: a three-layer network on random data, too small to fill a GPU."""

import sys

import torch

torch.manual_seed(0)
torch.set_num_threads(1)
layers = [torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()]
model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
inputs = torch.randn(128, 256, device="cuda")
labels = torch.randint(10, (128,), device="cuda")


def step() -> float:
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    return loss.item()


if __name__ == "__main__":
    losses = [step() for _ in range(int(sys.argv[1]))]
    assert losses[-1] < 1, losses[-1]
