"""Back ends that step every copy of a task at once. `refrl.envs.batched.select` builds them."""
