"""Write the log of Sigma_2 that ships in the package for `mpcc-hybrid demo`."""

from mpcc_hybrid import plants

if __name__ == "__main__":
    log, _ = plants.sigma2().data(seed=0, train=6000, test=1)
    log.to_frame().to_csv(plants.SIGMA2_LOG, float_format="%.5g", lineterminator="\n")
