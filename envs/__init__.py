"""The one env interface, its back ends and wrappers. `refrl.envs.make` builds them."""
