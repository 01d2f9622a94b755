// EM steps of Armadillo's gmm_full and gmm_diag from a given start, for ctypes.
#include <algorithm>
#include <armadillo>

template <class Model, class Covariances>
static bool run(double *x, long n, long d, long K, double *weights, double *means,
                Covariances covariances, long steps) {
    Model model;
    model.set_params(arma::mat(means, d, K), covariances, arma::rowvec(weights, K));
    const arma::mat data(x, d, n, false, true);
    if (!model.learn(data, K, arma::eucl_dist, arma::keep_existing, 0, steps, 1e-10, false))
        return false;
    std::copy(model.means.begin(), model.means.end(), means);
    return true;
}

// Overwrites `means` with the fitted ones.
extern "C" bool fit(double *x, long n, long d, long K, double *weights, double *means,
                    double *covariances, bool full, long steps) {
    if (full)
        return run<arma::gmm_full>(x, n, d, K, weights, means, arma::cube(covariances, d, d, K),
                                   steps);
    return run<arma::gmm_diag>(x, n, d, K, weights, means, arma::mat(covariances, d, K), steps);
}
