"""Objectives whose targets come from a slowly moving copy of the network."""

import copy

import torch
from torch import Tensor, nn

from brainprep.learn.pretraining import losses
from brainprep.learn.pretraining.base import Context, Pretext, Step, projection_head


class _WithTeacher(Pretext):
    """Only a pass with gradients is a step: the loop also runs passes that measure statistics."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.project = projection_head(context.width, self.settings.projection)
        self.outputs = self.settings.projection or context.width
        self.teacher = copy.deepcopy(nn.Sequential(self.encoder, self.project)).requires_grad_(False)

    def targets(self, views: Tensor, count: int) -> Tensor:
        if torch.is_grad_enabled():
            students = [*self.encoder.parameters(), *self.project.parameters()]
            for teacher, student in zip(self.teacher.parameters(), students, strict=True):
                teacher.lerp_(student.detach(), 1 - self.settings.momentum)
        return self.points(self.teacher(views), count)


class Byol(_WithTeacher):
    """Grill et al. (2020): predict the teacher's vector of the other view."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.predict = projection_head(self.outputs, self.outputs)

    def forward(self, inputs: Tensor, rows: Tensor) -> Step:
        views = self.views(inputs)
        targets, features = self.targets(views, 2), self.encoder(views)
        points = self.points(self.predict(self.project(features)))
        return Step(losses.byol(points, targets), features.unflatten(0, (2, -1)), points)


class Moco(_WithTeacher):
    """He et al. (2020), with the head of version 2.

    The negatives are the queue and the batch's other keys. Those share the positive's normalisation
    statistics, which therefore cannot give it away. A scan's own earlier keys are no negatives.
    """

    queue: Tensor
    queued_rows: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.register_buffer("queue", torch.zeros(self.settings.queue, self.outputs))
        self.register_buffer("queued_rows", torch.full((self.settings.queue,), -1))

    def forward(self, inputs: Tensor, rows: Tensor) -> Step:
        first, second = self.views(inputs).chunk(2)
        (new,), features = self.targets(second, 1), self.encoder(first)
        points = self.points(self.project(features), 1)
        keys, owners = torch.cat([new, self.queue]), torch.cat([rows, self.queued_rows])
        counted = (owners >= 0) & (owners != rows[:, None])
        counted.diagonal().fill_(True)
        with self.exact():
            loss = losses.moco(points[0], keys, counted, self.settings.temperature)
        if torch.is_grad_enabled():
            self.queue.copy_(keys[: len(self.queue)])
            self.queued_rows.copy_(owners[: len(self.queue)])
        return Step(loss, features[None], points)
