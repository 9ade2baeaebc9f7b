// Burns in a member of a class template in a namespace.
#include <map>
#include <string>

#include "workload.h"

namespace shop {

template <typename Price> class Basket {
  public:
    FRAME int64_t checkout(const std::string &customer) {
        totals[customer] += 1;
        return burn(500 * MILLISECOND);
    }

  private:
    std::map<std::string, Price> totals;
};

} // namespace shop

int main() {
    await_go();
    report("burned", shop::Basket<double>().checkout("Ada"));
}
