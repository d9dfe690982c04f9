"""The ResNet-34 baseline of Arora et al., Appendix B: three stages of 64, 128 and 256 channels."""

import torch
from torch import nn

BLOCKS = {64: 5, 128: 5, 256: 6}  # The paper gives the widths; 34 layers make 16 blocks.


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
        self.branch = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, maps):
        return torch.relu(self.branch(maps) + self.shortcut(maps))


def train_and_predict(images, labels, test_images, epochs=160, device="cpu"):
    """Train as the paper does, but predict after the last epoch, not the best one on test data."""
    torch.manual_seed(0)
    widths = [width for width, count in BLOCKS.items() for _ in range(count)]
    blocks = [Block(*pair) for pair in zip([64, *widths[:-1]], widths, strict=True)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10)]
    network = nn.Sequential(convolution(3, 64, 3), nn.ReLU(), *blocks, *head)
    network.to(device, memory_format=torch.channels_last)
    train, test = (
        torch.tensor(x).float().to(device).permute(0, 3, 1, 2) for x in (images, test_images)
    )
    targets = torch.tensor(labels, device=device)
    optimiser = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [80, 120])
    for _ in range(epochs):
        for batch in torch.randperm(len(train)).split(160):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(train[batch]), targets[batch]).backward()
            optimiser.step()
        schedule.step()
    network.eval()
    with torch.no_grad():
        return torch.cat([network(batch).argmax(1) for batch in test.split(50)]).cpu().numpy()
