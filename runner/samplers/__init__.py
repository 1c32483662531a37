"""`collector=ray`: samplers in other processes step the envs, and feed the one learner."""
