// Starts and ends other processes.
#include "process.h"

#include <fcntl.h>
#include <malloc.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>

extern "C" size_t __sanitizer_get_current_allocated_bytes() __attribute__((weak));

namespace
{

std::string beside_this_program(const std::string &name)
{
    return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

// Starts a program, and returns all that it writes before it closes its output.
std::string start(const std::vector<std::string> &words, pid_t *pid)
{
    std::vector<char *> argv;
    argv.reserve(words.size() + 1);
    for (const std::string &word : words)
        argv.push_back(const_cast<char *>(word.c_str()));
    argv.push_back(nullptr);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        throw std::runtime_error("no pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int error = posix_spawn(pid, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    std::string output;
    char buffer[4096];
    for (ssize_t got; (got = read(ends[0], buffer, sizeof(buffer))) > 0;)
        output.append(buffer, got);
    close(ends[0]);
    if (error)
        throw std::runtime_error("cannot start " + words[0]);
    return output;
}

bool control_model(std::vector<std::string> words, std::string *output)
{
    pid_t pid;
    int status = -1;
    words.insert(words.begin(), beside_this_program("../softmlx5"));
    *output = start(words, &pid);
    return waitpid(pid, &status, 0) == pid && status == 0;
}

} // namespace

std::string output_of(std::vector<std::string> words)
{
    pid_t pid;
    words[0] = beside_this_program(words[0]);
    std::string output = start(words, &pid);
    int status = -1;
    if (waitpid(pid, &status, 0) != pid || status != 0)
        throw std::runtime_error(words[0] + " has failed: " + output);
    return output;
}

Peer::Peer(const Settings &settings)
{
    Settings words = settings;
    words.insert(words.begin(), beside_this_program("weft-peer"));
    std::string output = start(words, &pid);
    address.assign(output.begin(), output.end());
    if (address.empty()) {
        kill();
        throw std::runtime_error("weft-peer gave no address");
    }
}

Peer::~Peer()
{
    kill();
}

void Peer::kill()
{
    if (pid > 0) {
        ::kill(pid, SIGKILL);
        waitpid(pid, nullptr, 0);
    }
    pid = 0;
}

void Peer::stop() const
{
    ::kill(pid, SIGSTOP);
    waitpid(pid, nullptr, WUNTRACED);
}

PeerRegion::PeerRegion(Node &node, weft_ep_t *ep)
{
    if (send_and_wait(ep, Peer::share, {}) || !run_until([&] { return !node.inbox.empty(); }))
        throw std::runtime_error(weft_last_error());
    Bytes reply = node.inbox.back().data;
    node.inbox.clear();
    memcpy(&address, reply.data(), sizeof(address));
    if (weft_rkey_unpack(ep, &reply[sizeof(address)], reply.size() - sizeof(address), &rkey))
        throw std::runtime_error(weft_last_error());
}

Footprint footprint()
{
    Footprint result{};
    result.descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    // The C library keeps the stack and the heap of a thread that has ended, for the next one.
    size_t of_threads = 0, stack = 0, page = sysconf(_SC_PAGESIZE);
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &stack);
    pthread_attr_destroy(&defaults);
    {
        std::ifstream maps("/proc/self/maps");
        for (std::string line; std::getline(maps, line);) {
            size_t length = std::stoul(line.substr(line.find('-') + 1), nullptr, 16) -
                            std::stoul(line, nullptr, 16);
            result.mappings += line.find('/') != std::string::npos;
            if (line.find(" ---p 00000000 00:00 ") != std::string::npos)
                of_threads += length == page ? page + stack : length;
        }
    }
    if (!__sanitizer_get_current_allocated_bytes) {
        std::ifstream("/proc/self/statm") >> result.mapped_bytes;
        result.mapped_bytes *= page;
        result.mapped_bytes -= of_threads + mallinfo2().arena; // which keeps what is freed
    }
    result.heap_bytes = __sanitizer_get_current_allocated_bytes
                            ? __sanitizer_get_current_allocated_bytes()
                            : mallinfo2().uordblks + mallinfo2().hblkhd;
    return result;
}

int count_from_environment(const char *name, int otherwise)
{
    const char *text = getenv(name);
    return text ? std::stoi(text) : otherwise;
}

bool model::present()
{
    const char *preload = getenv("LD_PRELOAD");
    return preload && strstr(preload, "softmlx5");
}

void model::inject(const std::string &fault)
{
    std::string output;
    if (!control_model({"--inject", fault}, &output))
        throw std::runtime_error("softmlx5 did not take the fault " + fault);
}

void model::inject(const std::string &card, const std::string &fault)
{
    std::string output;
    if (!control_model({"--device", card, "--inject", fault}, &output))
        throw std::runtime_error("softmlx5 did not take the fault " + fault);
}

long model::stat(const std::string &key)
{
    std::string output;
    control_model({"--stats"}, &output);
    size_t at = ("\n" + output).find("\n" + key + "=");
    if (at == std::string::npos)
        throw std::runtime_error("softmlx5 has no counter " + key);
    return std::stol(output.substr(at + key.size() + 1));
}
