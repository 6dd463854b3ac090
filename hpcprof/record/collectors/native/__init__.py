"""The collector of native stacks. native/sampler/ takes the samples; this names and sums them."""
