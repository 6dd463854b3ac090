// Writes 100,000 bytes of text and 1 MiB of binary with streams, and reads both back.
#include <fstream>
#include <string>
#include <vector>

int main()
{
    std::vector<char> block(1 << 20);
    {
        std::ofstream text("text.txt"), binary("binary.dat", std::ios::binary);
        for (int i = 0; i < 10000; i++)
            text << 100000000 + i << '\n';
        binary.write(block.data(), static_cast<std::streamsize>(block.size()));
    }
    std::ifstream text("text.txt"), binary("binary.dat", std::ios::binary);
    for (std::string line; std::getline(text, line);)
        continue;
    binary.read(block.data(), static_cast<std::streamsize>(block.size()));
}
