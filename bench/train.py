"""A small training: a three-layer network on random data, too small to fill a GPU."""

import sys
import time

import torch

torch.manual_seed(0)
torch.set_num_threads(1)
layers = [torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()]
model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
inputs = torch.randn(128, 256, device="cuda")
labels = torch.randint(10, (128,), device="cuda")
began = 0.0
for step in range(int(sys.argv[1])):
    began = time.perf_counter() if step == 10 else began
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    last = loss.item()
assert last < 1, last
print(time.perf_counter() - began)
