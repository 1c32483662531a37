name: custom
id: null  # module:Name, where Name is an env class, a factory, or an id that the module registers
