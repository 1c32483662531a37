"""Networks for `agent.actor_network` and `agent.critic_network`."""
