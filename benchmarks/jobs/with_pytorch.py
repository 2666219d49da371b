"""A seeded training job: convolution, attention, AdamW, an FFT and a captured graph."""

import torch
from torch import nn

torch.manual_seed(1)
torch.backends.cudnn.deterministic = True
convolution, attention, head = nn.Conv2d(3, 32, 3), nn.MultiheadAttention(32, 4, batch_first=True), nn.Linear(32, 10)
model = nn.ModuleList([convolution, attention, head]).cuda()
optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
for _ in range(6):
    images, classes = torch.randn(32, 3, 18, 18).cuda(), torch.randint(10, (32,)).cuda()
    tokens = torch.relu(convolution(images)).flatten(2).transpose(1, 2)
    loss = nn.functional.cross_entropy(head(attention(tokens, tokens, tokens)[0].mean(1)), classes)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(loss.item())

state, graph = torch.fft.fft(images).abs().clone(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    state.mul_(0.5).add_(images)
for _ in range(3):
    graph.replay()
print(state.cpu().sum().item())
