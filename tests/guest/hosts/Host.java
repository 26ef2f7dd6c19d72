/** The JVM turns its own faults into exceptions, and stops its threads with them. */
public class Host {
    static native void loseRegisteredMemory();

    static int descend(int depth) {
        return descend(depth + 1) + 1;
    }

    static int length(String text) {
        return text.length();
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        int caught = 0;
        for (int round = 0; round < 5; round++) {
            loseRegisteredMemory();
            try {
                length(null);
            } catch (NullPointerException expected) {
                caught++;
            }
            try {
                descend(0);
            } catch (StackOverflowError expected) {
                caught++;
            }
            System.gc();
        }
        System.out.println("caught " + caught);
    }
}
