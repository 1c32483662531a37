# @package _global_
defaults: [sac, _self_]
agent: {name: variant, tau: 0.5}
