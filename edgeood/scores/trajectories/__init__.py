"""The methods of Dadalto et al. (2023), which give one number a layer."""
