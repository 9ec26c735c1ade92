// With inlining off, each method is called only by the one whose name is its own without the last part.
class Shapes {
    static long sum;

    static long top_middle_leaf(int n) { long s = 0; for (int i = 0; i < n; i++) s = s * 3 + i; return s; }
    static void top_middle() { sum += top_middle_leaf(200); }
    static void top() { for (int i = 0; i < 1000; i++) top_middle(); }

    public static void main(String[] arguments) { for (int i = 0; i < 1500; i++) top(); }
}
