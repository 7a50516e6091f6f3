"""A model whose weights depend on the order of its batches, and which notes what it is given."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(3, 2)
        self.seen, self.validated = [], []

    def forward(self, id, x, labels):
        (self.seen if self.training else self.validated).append(id.tolist())
        logits = self.linear(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    def weights(self):
        return [parameter.tolist() for parameter in self.parameters()]

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
