"""The study, and the questions and answers that cross the network."""
